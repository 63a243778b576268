"""A turn that is written down, to go on later: after a pause for approval, or after a crash."""
