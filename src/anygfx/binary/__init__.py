"""AMD's binary formats, and the libraries and packages that hold them."""
