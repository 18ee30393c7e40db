from kvwatch.cluster.joiner.partition_reader import PartitionReader  # SHIM
from kvwatch.cluster.joiner.partition_reader import unread_slots as unread_slots  # SHIM

Partition = PartitionReader  # SHIM
