from dimred_dask.cli import main

if __name__ == "__main__":  # a cluster's worker processes import this module too
    raise SystemExit(main())
