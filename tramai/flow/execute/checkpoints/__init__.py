"""`checkpoint=True`: the model calls of a stage are journalled as they go, and go on from there."""
