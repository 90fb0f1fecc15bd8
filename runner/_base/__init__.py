"""What every layer needs: errors, files, the cache, the host and its wheels."""
