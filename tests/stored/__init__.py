"""Files as each release stored them, and the test that today's code opens them."""
