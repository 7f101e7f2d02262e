"""What a design will cost: an analytic model of the hardware, and trees that learn its error."""
