name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  build:
    strategy:
      matrix:
        # The command line runs on a C library as new as its runner's, so these are the oldest.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: deploy/build builds
      - uses: actions/upload-artifact@v5
        with: {name: "${{ matrix.runner }}", path: builds}
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    env:
      GH_TOKEN: ${{ github.token }}
      # A repository variable: the registry and path that the images and the chart go to. Without it, none is pushed.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v6
        with: {merge-multiple: true, path: builds}
      - if: env.REGISTRY
        run: docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
      - run: deploy/release "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" builds release
      - if: env.REGISTRY
        run: helm push release/refit-*.tgz "oci://$REGISTRY/charts"
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes release/*
