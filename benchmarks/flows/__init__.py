"""What a durable flow costs, beside LangGraph."""
