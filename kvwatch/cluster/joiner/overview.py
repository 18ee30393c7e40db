from kvwatch.cluster.joiner.cluster_view import (
    ClusterView,  # SHIM
    SavedView,  # SHIM
)

Known = SavedView  # SHIM
Overview = ClusterView  # SHIM
