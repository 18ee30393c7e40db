"""The part of a daemon that sends its node's slow traces and counts to the joiners.

`sink` decides what to ship, within its `budget`. `announcements` holds what other nodes have asked for,
`line_reader` finds those lines by the `line_index`, and `batcher` packs them into messages.
"""
