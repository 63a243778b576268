"""What a flow is made of, its checks, and the graph that it becomes."""
