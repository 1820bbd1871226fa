"""The shipped networks, and what it takes to run and to train them."""
