"""The printing that several commands share. No file here is a command.

terminal.py    print a line, a table or findings, and format paths for the terminal
results.py     print a command's result as text or as JSON, and set the exit code
as_json.py     turn a result into JSON, and print it
outcome.py     print what a command changed or would change
pins.py        print the files that a plan is pinned to
next_steps.py  print how to run and remove a new install
progress.py    print status lines and the progress bar, on stderr
shells.py      format an environment as commands for each shell
"""
