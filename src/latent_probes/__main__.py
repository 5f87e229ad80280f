from latent_probes.cli import main

raise SystemExit(main())
