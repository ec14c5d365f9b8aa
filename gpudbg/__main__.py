from gpudbg.cli import main

main()
