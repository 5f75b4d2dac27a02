# For the US Geological Survey's earthquake feed, one GeoJSON feature to an event.
# Each seismic network is a tenant.
apiVersion: tenantry.dev/v1alpha1
kind: IngestPipeline
metadata: {name: quakes}
spec:
  source: {http: {}}
  tenant: {from: properties.net}
  time: {from: properties.time}
  id: {from: id}
  columns:
    - {name: mag, type: double, from: properties.mag}
    - {name: place, type: text, from: properties.place}
  latest:
    - {name: by_place, key: [place]}
  rollups:
    - name: activity
      groupBy: [place]
      measures: [{name: events, function: count}, {name: strongest, function: max, column: mag}]
      intervals: [{every: 1h, retention: 36500d}, {every: 1d}]
