"""Opens each stored format through the product. Only these functions follow the library's Python names."""
