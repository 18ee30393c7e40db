from kvwatch.cluster.nats_settings import NatsSettings as NatsSettings  # SHIM
from kvwatch.cluster.protocol import SLOTS as SLOTS  # SHIM
from kvwatch.cluster.protocol import heartbeat_s as heartbeat_s  # SHIM
from kvwatch.cluster.protocol import round_s as round_s  # SHIM
