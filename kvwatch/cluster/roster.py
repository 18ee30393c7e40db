from kvwatch.cluster.joiner.roster import Roster as Roster  # SHIM
