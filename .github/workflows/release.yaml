# Publishes the image and the chart when a tag such as v0.1.0 is pushed. The repository needs the variables
# REGISTRY (a host and a path, without the image's name) and REGISTRY_USER, and the secret REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  publish:
    runs-on: ubuntu-latest
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qxF "version = \"$version\"" Cargo.toml
          grep -qxF "version: $version" charts/tenantry/Chart.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
      - name: Log in
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
      - name: Publish the image
        run: |
          docker build --tag "$REGISTRY/tenantry:$VERSION" .
          docker push "$REGISTRY/tenantry:$VERSION"
      - name: Publish the chart, pointing at that image
        run: |
          sed -i "s|repository: tenantry|repository: $REGISTRY/tenantry|" charts/tenantry/values.yaml
          sed -i "s|runbookUrl: |&$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/|" charts/tenantry/values.yaml
          helm package charts/tenantry --app-version "$VERSION"
          helm push "tenantry-$VERSION.tgz" "oci://$REGISTRY/charts"
