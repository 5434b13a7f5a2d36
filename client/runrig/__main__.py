from runrig.cli import main

main()
