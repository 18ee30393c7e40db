from kvwatch.cluster.joiner.page_notes import notes_on as notes_on  # SHIM
