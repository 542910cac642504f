"""The training loop. It only computes: files, caches and figures come in as callbacks."""
