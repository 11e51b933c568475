"""What the rows say of a fit: which inputs matter, which targets are outliers, and error bars."""
