"""What particular kernels and the allocator must get right."""
