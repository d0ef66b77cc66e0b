name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  archives:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-14, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: cargo +1.95.0 build --locked --profile dist --bin refit
      - run: deploy/archive target/dist/refit refit-${{ matrix.platform }}.tar.gz
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.platform }}", path: "refit-*.tar.gz"}
  publish:
    needs: archives
    runs-on: ubuntu-24.04
    permissions: {contents: write, packages: write}
    env:
      GH_TOKEN: ${{ github.token }}
      # A repository variable: the registry and path that images and the chart go to.
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Push the images and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          echo "$GH_TOKEN" | docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin
          for pair in operator=refit agent=refit-agent; do
            docker buildx build --push --platform linux/amd64,linux/arm64 -f deploy/Dockerfile \
              --target "${pair%=*}" --tag "$REGISTRY/${pair#*=}:$version" .
          done
          sed -i "s|repository: refit|repository: $REGISTRY/refit|" chart/values.yaml
          helm package chart --version "$version" --app-version "$version"
          helm push "refit-$version.tgz" "oci://$REGISTRY/charts"
      - name: Publish the release
        run: |
          deploy/krew "$GITHUB_REF_NAME" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" refit-*.tar.gz >refit.yaml
          gh release create "$GITHUB_REF_NAME" --generate-notes refit-*.tar.gz refit.yaml
