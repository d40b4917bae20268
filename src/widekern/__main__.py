from widekern.cli.app import main

if __name__ == "__main__":  # a local cluster's workers may import this module
    main()
