"""What the tests are built from: a machine, a server and archives."""
