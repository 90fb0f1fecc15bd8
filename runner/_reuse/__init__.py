"""When a compile may share a worker, or be answered by an earlier one."""
