"""Small pieces that every other package may use: errors, text, units, timestamps and kvwatch's own log."""
