"""The symmetric matrices whose top eigenpairs `krylov` finds, without ever forming them."""
