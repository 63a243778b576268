"""Looking after runs from outside them: answering, reading, following and recovering."""
