title: DomainNet
rendered: false
root: data/domainnet
# The paper leaves infograph out, for its noisy labels.
domains: [clipart, painting, quickdraw, real, sketch]
how_to_get: >-
  Add data.download=true to fetch DomainNet (Peng et al. 2019, the cleaned version) into data.root. Or get the files below
  yourself, and unpack the archives so that <root>/clipart/<class>/ holds images, with the lists in <root>/:
url: http://csr.bu.edu/ftp/visda/2019/multi-source
lists_path: domainnet/txt
archives:
  clipart:
    path: groundtruth/clipart.zip
    sha256: f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d
  painting:
    path: groundtruth/painting.zip
    sha256: fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015
  quickdraw:
    path: quickdraw.zip
    sha256: 9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84
  real:
    path: real.zip
    sha256: d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63
  sketch:
    path: sketch.zip
    sha256: 23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc
  infograph:
    path: infograph.zip
    sha256: 891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa
