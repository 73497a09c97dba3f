"""Text that must stay text. If a page takes it for HTML, the `page` and `visit` fixtures fail the test."""

MARKUP = (
    """"'></title></textarea></pre></svg><img data-injected src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"""
)
