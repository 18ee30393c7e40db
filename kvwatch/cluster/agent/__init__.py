"""The part of a daemon that sends its node's slow traces and counts to the joiners."""
