"""A second world, in which the features meet: a shop that takes returns through several agents on one store.

The same tools and rules stand behind a loop, a plan, a flow, a flow as a sub-agent and gateways. Around them are holds,
notices, erasure and keys. Workers die for good, lose their store or their lock, and are overtaken by each other.
"""
