"""Pools and hedging, beside LiteLLM's Router."""
