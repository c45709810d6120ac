"""Many workers on a store across a network, with many tenants or large jobs."""
