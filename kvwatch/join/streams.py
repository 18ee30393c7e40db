from kvwatch.join import watermarks  # SHIM: the whole file

Stream = watermarks.StreamProgress
NEVER_S = watermarks.NEVER_S
