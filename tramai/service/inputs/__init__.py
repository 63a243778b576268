"""What goes into a call beside its prompt: earlier messages, private values, types and checks."""
