"""The stored incidents and episodes, and what people say of them and do about them."""
