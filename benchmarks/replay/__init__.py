"""A trace of GPU requests, played through the real allocator and two simple rules on a virtual clock."""
