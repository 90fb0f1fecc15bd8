"""One module or package for each command, with `add_arguments` and `run`. None imports another."""
