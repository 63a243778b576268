"""What a runner does with runs: driving, answering, reading, following and recovering them."""
