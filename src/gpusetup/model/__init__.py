"""The nouns of the program, as frozen data. Nothing here reads or changes the machine."""
