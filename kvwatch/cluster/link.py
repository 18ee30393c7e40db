from kvwatch.cluster import session  # SHIM

Link = session.NatsSession
Position = session.StreamPosition
