"""WebShop: find and buy the product that a customer describes. "Upstream" in this folder means the original WebShop."""
