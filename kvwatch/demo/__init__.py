"""The daemon on a bundled recording of three nodes, one of which is paused again and again."""
