"""The query commands: they select requests from logs or from a daemon's store, sum them up and print them."""
