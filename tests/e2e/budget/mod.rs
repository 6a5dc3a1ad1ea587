//! Tokens and dollars, as the proxy counts and limits them.
