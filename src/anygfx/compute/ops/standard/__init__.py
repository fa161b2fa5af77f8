"""The rest of the array API standard, written from other functions and from expressions."""
