"""A workload run through the production picker and allocator, under any settings."""
