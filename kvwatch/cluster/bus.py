from kvwatch.cluster.connection import Connection  # SHIM

Bus = Connection  # SHIM
