"""The worker that may die, and its warm parent. They know no job by name."""
